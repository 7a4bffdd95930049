from microdeploy.cli import main

main()
