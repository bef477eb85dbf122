from lhcml_dist.cli import main

main()
