from keelwright.cli import main

main()
