from jevref.cli import main

main()
