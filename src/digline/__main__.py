from digline.cli import main

raise SystemExit(main())
