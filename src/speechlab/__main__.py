from speechlab.cli.app import main

main()
