package(default_visibility = ["//visibility:public"])

exports_files([
    "interpreter.txt",
    "tensorflow_version.txt",
])

cc_library(
    name = "pybind11",
    hdrs = glob([
        "cpython/**",
        "pybind11/**",
    ]),
    includes = [
        "cpython",
        "pybind11",
    ],
)

cc_library(
    name = "dlpack",
    hdrs = ["tensorflow/external/dlpack/include/dlpack/dlpack.h"],
    includes = ["tensorflow/external/dlpack/include"],
)

cc_library(
    name = "tensorflow",
    srcs = [
        "libtensorflow_cc.so.2",
        "libtensorflow_framework.so.2",
    ],
    hdrs = glob(
        ["tensorflow/**"],
        exclude = [
            "tensorflow/external/**",
            "tensorflow/**/* *",
        ],
    ) + glob([
        "tensorflow/external/farmhash_archive/**",
        "tensorflow/external/highwayhash/**",
    ]),
    defines = [
        "EIGEN_MAX_ALIGN_BYTES=64",
        "NDEBUG",
    ],
    includes = [
        "tensorflow",
        "tensorflow/external/farmhash_archive/src",
        "tensorflow/external/highwayhash",
    ],
)

cc_library(
    name = "nccl_headers",
    hdrs = glob(["nvidia/**"]),
    includes = glob(
        ["nvidia/*"],
        exclude_directories = 0,
    ),
)

cc_library(
    name = "ucx_headers",
    hdrs = glob(["ucx/**"]),
    includes = ["ucx"],
)
