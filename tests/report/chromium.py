"""Opening a local page in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess
import tempfile

from tests.prerequisites import require

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def run(page, *flags):
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    require(program, "Chromium is not on the PATH")
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [program, *FLAGS, f"--user-data-dir={profile}", *as_root, *flags, page.as_uri()]
        done = subprocess.run(command, capture_output=True, check=True, timeout=120)
    return done.stdout.decode()


def evaluate(page, script, width=1200):
    """What `script` returns in a copy of `page` that allows scripts, in a frame of that width."""
    source = re.sub(r'<meta http-equiv="Content-Security[^>]*>', "", page.read_text("utf-8"))
    inner = f"{source}<script>parent.report((() => {{ {script} }})())</script>"
    probe = page.with_name(f"probe-{page.name}")
    probe.write_text(
        '<!doctype html><meta charset="utf-8"><pre></pre><script>function report(found) {'
        'document.querySelector("pre").textContent = JSON.stringify(found) }</script>'
        f'<iframe width="{width}" height="800" srcdoc="{html.escape(inner)}"></iframe>',
        "utf-8",
    )
    found = re.search("<pre>(.*?)</pre>", run(probe, "--dump-dom"), re.DOTALL)[1]
    return json.loads(html.unescape(found))
