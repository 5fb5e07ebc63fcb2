from bayesinr.cli.app import main

main()
