"""Compiles several C++ files as one, for those whose headers take most of the time."""

def compiled_together(name, srcs):
    """Makes `name`.cc, which includes `srcs`, and the library `name`, on which it must depend."""
    native.cc_library(name = name, textual_hdrs = srcs)
    native.genrule(
        name = name + "_source",
        outs = [name + ".cc"],
        cmd = "printf '#include \"%s\"\\n' " + " ".join(srcs) + " > $@",
    )
