from ammeter.cli import main

main()
