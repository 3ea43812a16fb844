import sys

from medengine.cli import main

if __name__ == "__main__":
    sys.exit(main())
