"""DemoGen's command line, data, training and analyses. The models are in `modeling_demogen`."""

__version__ = "0.3.0"
