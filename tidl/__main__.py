"""`python -m tidl`."""

import sys

from tidl.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
