"""`python -m factpatch.workers [SUPERVISOR_PID]`, with its settings in the environment."""

import sys

from factpatch.app.importing import gc_paused

with gc_paused():
    from factpatch.app.settings import Settings
    from factpatch.workers.process import run

sys.exit(run(Settings(), supervisor=int(sys.argv[1]) if len(sys.argv) > 1 else None))
