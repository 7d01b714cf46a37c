def initialize() -> None:
    pass
