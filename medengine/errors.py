"""The errors that users see. Each message is one line that names the file or setting and the cause."""


class MedengineError(Exception):
    """Base of every error that is shown without a traceback."""

    exit_status = 2


class UsageError(MedengineError):
    """A wrong call: an unknown name, a bad setting, a missing optional library."""


class InputError(MedengineError):
    """A file that cannot be used as it is."""


class OutputError(MedengineError):
    """A result that cannot be written, or that would overwrite someone's work."""


class PluginError(MedengineError):
    """A plugin that breaks the plugin API."""


class CaseFailed(MedengineError):
    """Readable input with nothing to measure. A pipeline raises it; the engine makes a failed result."""

    exit_status = 1

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
