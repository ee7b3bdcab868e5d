"""The typed configuration: one frozen dataclass per section, built once by `load`."""
