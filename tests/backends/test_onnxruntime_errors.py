"""The texts are those of onnxruntime-gpu 1.32, its OpenVINO build and its plugins."""

import pytest

from flopwatt.backends.base import Unsupported
from flopwatt.backends.onnxruntime.errors import reason_of, restated, translated

SOURCE = "/onnxruntime_src/onnxruntime/core"
IN_CONV = (
    "Error in execution: Non-zero status code returned while running Conv node. Name:'n0' "
    "Status Message: "
)
CALL = (
    f"{SOURCE}/providers/cuda/cudnn_fe_call.cc:117 std::conditional_t<THRW, void, "
    "onnxruntime::common::Status> onnxruntime::CudaCall(ERRTYPE, const char*, const char*, "
    "SUCCTYPE, const char*, const char*, int) [with ERRTYPE = cudnn_frontend::error_object; "
    "bool THRW = true; SUCCTYPE = cudnn_frontend::error_code_t; std::conditional_t<THRW, void, "
    "common::Status> = void] "
)
PLACE = f" ; GPU=0 ; hostname=node7 ; file={SOURCE}/providers/cuda/nn/conv.cc ; line=255 ; expr="
NO_PLAN = (
    f"{IN_CONV}OP not supported by CUDNN Frontend: {CALL}{CALL}CUDNN_FE failure 6: "
    f"GRAPH_EXECUTION_PLAN_CREATION_FAILED{PLACE}plan->graph->check_support(handle); \n\n with the "
    'cudnn frontend json:\n{"context":{"compute_data_type":"FLOAT"}}'
)
NO_KERNEL = (
    f"[ONNXRuntimeError] : 1 : FAIL : Exception during initialization: {SOURCE}/optimizer/"
    "transformer_memcpy.cc:253 bool onnxruntime::TransformerMemcpyImpl::"
    "IsNodeCompatibleWithProvider(const onnxruntime::Node&) const !node_provider_type.empty() was "
    "false. Provider type for MaxPool node with name 'n0' is not set.\n"
)
NO_ADAPTER = (
    f"[ONNXRuntimeError] : 11 : EP_FAIL : {SOURCE}/session/plugin_ep/"
    "ep_plugin_provider_interfaces.cc:393 virtual std::unique_ptr<onnxruntime::IExecutionProvider> "
    "onnxruntime::PluginExecutionProviderFactory::CreateProvider(const OrtSessionOptions&, const "
    f"OrtLogger&) [ONNXRuntimeError] : 11 : EP_FAIL : {SOURCE}/providers/webgpu/webgpu_context.cc"
    ":136 onnxruntime::webgpu::WebGpuContext::Initialize(const onnxruntime::webgpu::"
    "WebGpuContextConfig&)::<lambda()> adapter_result.status == wgpu::RequestAdapterStatus::"
    "Success was false."
)
NO_OP = "OpenVINO does not support the following ONNX operations: Attention"


@pytest.mark.parametrize(
    ("text", "kind", "reason"),
    [
        (
            NO_PLAN,
            Unsupported,
            "CUDNN_FE failure 6: GRAPH_EXECUTION_PLAN_CREATION_FAILED, from check_support "
            "(in the Conv node 'n0')",
        ),
        (NO_KERNEL, Unsupported, "no provider has a MaxPool kernel for this type and opset"),
        (f"FrontEnd API failed with GeneralFailure:\n{NO_OP}\n\n", Unsupported, NO_OP),
        (
            NO_ADAPTER,
            RuntimeError,
            "adapter_result.status == wgpu::RequestAdapterStatus::Success was false.",
        ),
        (f"{CALL}no card", RuntimeError, "no card"),
        ("/src/conv.cc:12 Compute x.size() is 0", RuntimeError, "x.size() is 0"),
        ("[ONNXRuntimeError] : 10 : INVALID_GRAPH : x", RuntimeError, "INVALID_GRAPH : x"),
    ],
)
def test_a_reason_starts_with_the_cause(text, kind, reason):
    with pytest.raises(kind) as caught, translated():
        raise RuntimeError(text)
    assert str(caught.value) == reason_of(caught.value) == reason


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        ("CUDNN failure 3000: CUDNN_STATUS_NOT_SUPPORTED", Unsupported),
        ("CUBLAS failure 15: CUBLAS_STATUS_NOT_SUPPORTED", Unsupported),
        ("CUDNN failure 3008: CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE", RuntimeError),
        ("CUDNN failure 5000: CUDNN_STATUS_EXECUTION_FAILED", RuntimeError),
        ("CUDA failure 700: an illegal memory access was encountered", RuntimeError),
        ("CUDA failure 2: out of memory", MemoryError),
    ],
)
def test_only_a_refusal_is_unsupported(failure, kind):
    error = restated(RuntimeError(f"{IN_CONV}{CALL}{failure}{PLACE}call( handle, f(x));"))
    assert (type(error), str(error)) == (kind, f"{failure}, from call (in the Conv node 'n0')")
