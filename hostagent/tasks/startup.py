"""startup-script and bundle."""

import os
import sys
import tempfile
from dataclasses import dataclass

from hostagent.base.errors import Failure
from hostagent.base.values import show

from ._command import FINE, Call, choice, command, flag, warn
from ._hosts import ConfigFlags, VariableFlags


@dataclass(frozen=True)
class ScriptFlags:
    cloud: str | None = flag("gce or ec2.")
    bundle_url: str | None = flag("Where the host fetches the bundle: https, gs or s3. EC2 needs it.")
    on_failure: str = flag("keep, or poweroff so that an instance group replaces the host. Default: keep.", "keep")
    out: str | None = flag("Write the script to this file, which a failure leaves as it was.")
    signers: str | None = flag("A file of SSH public keys. The host runs the newest bundle that one of them signed.")


@dataclass(frozen=True)
class BundleFlags:
    out: str | None = flag("The file to write.")
    sign: str | None = flag("The SSH key to sign it with, for hosts that have signers.")


@command()
def startup_script(call: Call, source: ConfigFlags, variables: VariableFlags, flags: ScriptFlags) -> int:
    """Print the script that sets a GCE or EC2 host up at every boot."""
    from hostagent.cloud import CLOUDS, is_address
    from hostagent.controller.bundle import script
    from hostagent.controller.report.output import write_output
    from hostagent.system.signers import allowed_signers

    config = source.load()
    cloud = CLOUDS.named(choice("cloud", flags.cloud, CLOUDS.names()))()
    poweroff = choice("on-failure", flags.on_failure, ["keep", "poweroff"]) == "poweroff"
    url = flags.bundle_url and flags.bundle_url.strip()
    if url is not None and not is_address(url):
        raise Failure(f"--bundle-url is {show(url)}.", "Give the https://, gs:// or s3:// address of the bundle.")
    if flags.signers is not None and not flags.signers.strip():
        raise Failure("--signers is empty.", "Name a file of public keys.")
    signers = flags.signers and allowed_signers([os.path.expanduser(flags.signers)])
    text = script.startup_script(
        config, variables.groups(), variables.var, cloud=cloud, url=url, poweroff=poweroff, signers=signers
    )
    if flags.out and not call.dry:
        write_output(flags.out, text)
        call.terminal_beside(flags.out).say(
            f"Wrote {flags.out}: {len(text):,} of the {cloud.script_limit:,} bytes allowed."
        )
    elif not call.as_json:
        sys.stdout.write(text)
        sys.stdout.flush()
    call.answer(cloud=cloud.name, script=text, bytes=len(text))
    return FINE


@command()
def bundle(call: Call, source: ConfigFlags, variables: VariableFlags, flags: BundleFlags) -> int:
    """Write the bundle that --bundle-url, or the url of a bootstrap step, serves."""
    from hostagent.agent.engine.step_ids import role_steps
    from hostagent.controller.bundle import script
    from hostagent.controller.report.output import write_output

    if not flags.out:
        raise Failure("--out is missing.", "Name the file to write, such as bundle.zip.")
    config, key = source.load(), None if flags.sign is None else os.path.expanduser(flags.sign)
    if key is not None and not os.path.exists(key):
        raise Failure(f"--sign: there is no key {show(key)}.", "Give the path of an SSH private key.")
    if key is None and any(step["params"].get("signers") for step in role_steps(config.steps)):
        warn("this bundle is not signed, so hosts that have signers will refuse it. Give --sign KEY.")
    with tempfile.TemporaryFile() as file:
        written = script.write_bundle(config, variables.groups(), variables.var, key, file)
        size = file.tell()
        if not call.dry:
            file.seek(0)
            write_output(flags.out, file)
    if written.is_signed_by_a_stranger:
        warn(f"{flags.sign} is not among the `signers`, so hosts that have those will refuse this bundle.")
    done = f"{'Would write' if call.dry else 'Wrote'} {flags.out}: {size:,} bytes, sha256 {written.sha256}"
    call.terminal_beside(flags.out).say(f"{done}, bundle {written.bundle[:12]}")
    call.answer(path=flags.out, bytes=size, sha256=written.sha256, bundle=written.bundle)
    return FINE
