from klab.cli.app import main

main()
