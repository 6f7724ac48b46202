"""`python -m jaxrl` is the `jaxrl` command."""

from jaxrl.cli import main

main()
