from glotfit.cli import main

raise SystemExit(main())
