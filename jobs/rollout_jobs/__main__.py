import sys

from rollout_jobs.cli import main

sys.exit(main())
