"""`fmkit-libfm`: the command line and files of libFM 1.4, over fmkit's solvers. See docs/libfm.md."""
