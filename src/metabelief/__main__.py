from metabelief.cli.main import main

main()
