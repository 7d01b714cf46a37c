JAXLIB: tuple[int, ...]
