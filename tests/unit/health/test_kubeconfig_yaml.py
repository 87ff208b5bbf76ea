"""The reader of kubeconfigs gives what PyYAML gives."""

import json

import pytest
import yaml

from hostagent.health.workers import _yaml

EKS = """\
---
apiVersion: v1
kind: Config
clusters:
  - name: kubernetes
    cluster:
      certificate-authority: /etc/kubernetes/pki/ca.crt
      server: https://0A1B.gr7.eu-west-1.eks.example
current-context: arn:aws:eks:eu-west-1:111122223333:cluster/ci  # a name with colons
users:
  # The plugin signs a request.
  - name: kubelet
    user:
      exec:
        command: aws
        args:
          - "eks"
          - --region
          - 'it''s # no comment'
        env: null
"""
GKE = """\
users:
- name: kubelet
  user:
    exec:
      args: ["--cache-dir", "/var/lib/kubelet/pki/", plain:word]
      installHint: Install the plugin for use with kubectl by following
        https://example.com/how-to#install
      provideClusterInfo: true
      note: >-
        two
        lines: of text
-
  name: "other: one"
  user: {}
preferences: { colors: False, more: [] }  # the end
"""


@pytest.mark.parametrize("text", [EKS, GKE], ids=["eks", "gke"])
def test_in_every_style(text):
    document = yaml.safe_load(text)
    styles = [text, yaml.dump(document, indent=4), yaml.dump(document, default_flow_style=True, width=72)]
    styles += [json.dumps(document), json.dumps(document, indent="\t"), json.dumps(document, separators=(",", ":"))]
    for style in styles:
        assert _yaml.parse(style) == document, style


@pytest.mark.parametrize("line", ["b: *alias", "b: 'open", "b: [1, 2", "b: {c}", "b", "- b"])
def test_what_it_cannot_read_is_refused_by_its_line(line):
    with pytest.raises(_yaml.NotUnderstood, match="line 2 "):
        _yaml.parse(f"a: 1\n{line}\n")
