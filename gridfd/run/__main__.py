import sys

from gridfd.run import main

sys.exit(main())
