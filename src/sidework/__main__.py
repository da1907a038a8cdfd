from sidework.cli import main

main()
