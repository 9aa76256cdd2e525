import sys

from roideploy_export._cli import main

sys.exit(main())
