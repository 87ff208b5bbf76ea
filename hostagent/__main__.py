from hostagent.tasks._program import main

main()
