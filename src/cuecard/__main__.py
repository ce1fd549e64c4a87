from cuecard.cli.main import main

main()
