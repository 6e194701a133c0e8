"""Programs that turn what a running system shows into events.

A bridge keeps nothing on disk. Every event is a keyed total or a stamped reading, so a repeat is harmless.
"""

from typing import Any

Event = dict[str, Any]
