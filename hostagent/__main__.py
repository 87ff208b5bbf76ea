from .tasks._program import main

main()
