"""Commands decode reports, and must not pay for the host to do so."""

import subprocess
import sys


def test_a_report_can_be_imported_without_the_rest_of_hosting():
    program = "import sys, mcphost.hosting.report; print(*(m for m in sys.modules if m.startswith('mcphost.hosting.')))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["mcphost.hosting.report"]
