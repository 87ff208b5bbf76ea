# hostagent.toml's work, for Ansible. Loops cost Ansible nothing extra, and only one fact is gathered.
- name: A compiler build host
  hosts: all
  gather_subset: ["!all", "!min", platform]
  vars:
    bot_dir: /b
    # The harness reads the packages from hostagent.toml, and passes them as `packages`.
  tasks:
    - name: tmpfs
      ansible.posix.mount:
        src: tmpfs
        fstype: tmpfs
        path: "{{ bot_dir }}"
        opts: size=80%
        state: mounted

    - name: Unwanted packages
      ansible.builtin.apt:
        name: auditd
        state: absent
        purge: true

    - name: Packages
      ansible.builtin.apt:
        name: "{{ packages }}"
        install_recommends: false
        update_cache: true
        cache_valid_time: 86400

    - name: Linkers
      community.general.alternatives:
        name: ld
        link: /usr/bin/ld
        path: "/usr/bin/ld.{{ item.key }}"
        priority: "{{ item.value }}"
        state: present
      with_dict: {gold: 20, bfd: 10}

    - name: User
      ansible.builtin.user:
        name: buildbot
        home: "{{ bot_dir }}/home"

    - name: Link to its home
      ansible.builtin.file:
        state: link
        src: "{{ bot_dir }}/home"
        path: /var/lib/buildbot

    - name: Folders
      ansible.builtin.file:
        state: directory
        path: "{{ bot_dir }}/{{ item }}"
        owner: buildbot
        mode: "0755"
      loop: [info, ccache]

    - name: Files
      ansible.builtin.copy:
        dest: "{{ bot_dir }}/{{ item.key }}"
        content: "{{ item.value }}\n"
        owner: buildbot
        mode: "0644"
      with_dict:
        info/admin: Build Ops <ops@example.org>
        info/host: "{{ ansible_facts.hostname }}"
        ccache/ccache.conf: max_size = 10G

    - name: Worker
      ansible.builtin.pip:
        virtualenv: /opt/worker
        virtualenv_command: python3 -m venv
        name: buildbot-worker==4.3.0

    - name: Unit
      ansible.builtin.copy:
        dest: /etc/systemd/system/keeper.service
        mode: "0644"
        content: |
          [Service]
          User=buildbot
          ExecStart=/bin/sleep infinity
          [Install]
          WantedBy=multi-user.target
      notify: Restart

    - name: Service
      ansible.builtin.systemd_service:
        name: keeper
        enabled: true
        state: started

  handlers:
    - name: Restart
      ansible.builtin.systemd_service:
        name: keeper
        daemon_reload: true
        state: restarted
