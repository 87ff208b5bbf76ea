"""Run as a script, with a JSON request: how a startup script, `bootstrap` or an older bundle starts this bundle."""

import json
import os
import sys

if __name__ == "__main__":
    os.umask(0o022)
    # The link is resolved once, so that keeping a new bundle never changes a running one.
    bundle = os.path.realpath(__file__).rsplit("/", 3)[0]
    sys.path.insert(0, bundle)
    from hostagent.boot.unattended import main

    sys.exit(main(json.loads(sys.argv[1]), bundle))
