import sys

from dc_compile.cli.main import main

sys.exit(main())
