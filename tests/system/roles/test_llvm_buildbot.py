"""The `llvm-buildbot` preset, whole: real packages and a real master, with small stand-ins for its downloads."""

import pytest

from kit import cli
from kit.buildbot_master import Master
from kit.cloud_rig import instance
from tests.archives import tar_of, zip_of

_WHEEL = {
    "tensorflow/__init__.py": "",
    "tensorflow/xla_aot_runtime_src/CMakeLists.txt": "",
    "tensorflow-2.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tensorflow\nVersion: 2.0\n",
    "tensorflow-2.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "tensorflow-2.0.dist-info/RECORD": "",
}
BUILD = """
test -d "$TENSORFLOW_AOT_PATH/xla_aot_runtime_src"; test -f "$TENSORFLOW_API_PATH/lib/libtensorflow.so"
test -d /tmp/tf-aot/site-packages/tensorflow; test -d /var/lib/buildbot/.local/lib/python3.7/site-packages/tensorflow
python -c 'import tensorflow, distutils'
echo 'int main() {}' > a.cpp; g++ -m32 a.cpp; ld --version | grep gold; ld.bfd --version; cmake --version; ninja --version
touch "$TENSORFLOW_API_PATH/mine" /var/lib/buildbot/workers/b/mine
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("release", "name"), [("bookworm", "ml-opt-dev-1"), pytest.param("trixie", "ml-opt-rel-1", marks=pytest.mark.slow)]
)
def test_a_blank_debian_becomes_a_bot_and_is_one_again_after_a_reboot(request, cloud, tmp_path, release, name):
    cloud.serve("password", "the password\n")
    cloud.serve("requirements.txt", cloud.serve("tensorflow-2.0-py3-none-any.whl", zip_of(_WHEEL)))
    cloud.serve("buildbot/build_tflite.sh", "mkdir src; cmake --version > tflite.cmake")
    library = cloud.serve(
        "libtensorflow.tar.gz",
        tar_of({"lib/libtensorflow.so.2": "", "lib/libtensorflow.so": ("link", "libtensorflow.so.2")}),
    )
    cloud.faults["libtensorflow"] = [429]
    with (
        Master(tmp_path, {name: "the password"}) as master,
        instance(request.config, cloud.environment("gce"), release=release, packages=(), name=name) as host,
    ):
        variables = {
            "master_host": "127.0.0.1",
            "master_port": master.port,
            "password_from": "gs://bucket/password",
            "source_url": f"{cloud.url}/files",
            "libtensorflow_url": library,
        }
        flags = [part for pair in variables.items() for part in ("--var", "{}={}".format(*pair))]
        script = cli.hostagent("startup-script", "--preset", "llvm-buildbot", "--cloud", "gce", *flags).stdout
        host.sh("apt-get update; apt-get install -y --no-install-recommends auditd || :")
        host.run_script(script)
        assert master.build(name, BUILD)
        host.sh(
            "dpkg --print-foreign-architectures | grep i386; ! test -e /etc/audit/auditd.conf; findmnt -t tmpfs /tmp"
        )
        assert "GNU gold" in master.info(name)["host"] and "cmake version" in master.info(name)["host"]
        assert "hostagent: ok:" in host.run_script(script)
        host.run_at_boot(script)
        host.reboot_and_wait()
        assert host.last_run["status"] == "changed", host.last_run
        assert master.build(name, BUILD)
        assert host.holds("test -s /tmp/tflitebuild/tflite.cmake") == name.startswith("ml-opt-dev")
