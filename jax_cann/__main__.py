"""`python -m jax_cann`."""

import sys

from jax_cann._cli import main

sys.exit(main())
