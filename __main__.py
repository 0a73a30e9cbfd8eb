"""`python -m approxbench`."""

from .suite.cli import main

raise SystemExit(main())
