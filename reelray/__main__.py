import os
import sys

import reelray

# `python -m` puts the working directory first on the path, where a user's module would shadow one of ours.
# A checkout stays first, since this package came from there.
if sys.path[0] == os.getcwd() != os.path.dirname(reelray.__path__[0]) and not sys.flags.safe_path:
    sys.path.append(sys.path.pop(0))
try:
    reelray.check_packages()
except ImportError as error:
    sys.exit(f"Error: {error}")

from reelray.cli import main

main()
