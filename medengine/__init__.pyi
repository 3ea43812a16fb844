from .errors import CaseFailed as CaseFailed
from .errors import InputError as InputError
from .errors import MedengineError as MedengineError
from .errors import OutputError as OutputError
from .errors import PluginError as PluginError
from .errors import UsageError as UsageError
from .grid import Grid as Grid
from .image import Image as Image
from .image import Labels as Labels

__version__: str
