from foldseal.cli import main

main()
