import sys

from fairseq_coherence.cli.main import main

sys.exit(main())
