"""medengine turns CT and MR scans into measurements. Names load on first use, so importing is instant."""

import lazy_loader

from medengine._version import VERSION as __version__  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
