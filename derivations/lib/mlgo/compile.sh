#!/bin/sh
# Compiles each saved model in /in/models to a header and an object, beside the part of XLA's runtime that they call.
set -eu

for given in /in/models/*; do
    class=${given##*/}
    found=$(find "$given" -name saved_model.pb -printf '%h\n')
    if [ ! -d "$found" ]; then
        echo "error: what was given as the $class must hold exactly one saved_model.pb, and has $(printf %s "$found" | grep -c .)" >&2
        exit 1
    fi
    python3 -m tensorflow.python.tools.saved_model_cli aot_compile_cpu --dir "$found" --tag_set serve --signature_def_key action \
        --multithreading false --target_triple x86_64-unknown-linux-gnu --cpp_class "llvm::$class" --output_prefix "$class"
    mv "$class.h" "$class.o" /out
done

cp -r --no-preserve=mode /usr/lib/python3/dist-packages/tensorflow/xla_aot_runtime_src /out
cat /in/mlgo/headers.cmake >>/out/xla_aot_runtime_src/CMakeLists.txt

# The kernels take minutes to compile, and a model calls one or two.
llvm-nm --undefined-only --just-symbol-name /out/*.o | sed -n '/^_/p' >called
for kernel in /out/xla_aot_runtime_src/xla/service/cpu/*.cc; do
    grep -qwFf called "$kernel" || rm "$kernel"
done
