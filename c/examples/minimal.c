#include <hotfuse.h>
#include <stdio.h>
#include <stdlib.h>

static void check(hotfuse_status status) {
    if (status == HOTFUSE_OK) return;
    fprintf(stderr, "%s\n", hotfuse_last_error());
    exit(1);
}

int main(void) {
    float xs[] = {1, -2, 3, -4, 5, 6}, ys[2];
    int64_t shape[] = {2, 3};
    DLTensor x = {.data = xs, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = shape};
    hotfuse_input inputs[] = {{.tensor = &x}, {.kind = HOTFUSE_FLOAT, .real = 0.5}};

    hotfuse_device* device;
    hotfuse_program* program;
    hotfuse_call* call;
    check(hotfuse_device_open("cpu", &device));
    check(hotfuse_program_parse("y = sum(relu(x * scale), dim=-1)", &program));
    check(hotfuse_call_prepare(program, device, inputs, 2, NULL, &call));

    const DLTensor* outputs;
    size_t count;
    check(hotfuse_call_outputs(call, &outputs, &count));
    DLTensor y = outputs[0];  // f32[2], with no data yet.
    y.data = ys;
    check(hotfuse_call_run(call, inputs, 2, &y, 1, NULL));
    printf("%g %g\n", ys[0], ys[1]);

    hotfuse_call_free(call);
    hotfuse_program_free(program);
    hotfuse_device_free(device);
}
