"""A headless Chromium that reaches no network."""

import os
from pathlib import Path


def chromium(page: Path, profile: Path, window: str, job: str) -> list[str]:
    options = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    own = [f"--user-data-dir={profile}", f"--window-size={window}", "--hide-scrollbars", "--disable-sync", job]
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * (os.geteuid() == 0)]
    return ["chromium", *options.split(), *own, *offline, page.as_uri()]
