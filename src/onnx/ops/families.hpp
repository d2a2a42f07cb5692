#pragma once

// Each file of this folder lowers one family of operators. Only the registry includes this list, so that a new family
// recompiles nothing else.
namespace smelt::onnx {

class Registry;

void add_activation_ops(Registry& ops);
void add_arithmetic_ops(Registry& ops);
void add_attention_ops(Registry& ops);
void add_cast_ops(Registry& ops);
void add_control_flow_ops(Registry& ops);
void add_conv_ops(Registry& ops);
void add_determinant_ops(Registry& ops);
void add_efficient_nms_ops(Registry& ops);
void add_einsum_ops(Registry& ops);
void add_gather_ops(Registry& ops);
void add_generator_ops(Registry& ops);
void add_group_query_attention_ops(Registry& ops);
void add_image_ops(Registry& ops);
void add_legacy_ops(Registry& ops);
void add_linear_attention_ops(Registry& ops);
void add_loss_ops(Registry& ops);
void add_matmul_ops(Registry& ops);
void add_microsoft_attention_ops(Registry& ops);
void add_microsoft_fused_ops(Registry& ops);
void add_microsoft_vision_ops(Registry& ops);
void add_ml_encoder_ops(Registry& ops);
void add_ml_feature_ops(Registry& ops);
void add_ml_linear_ops(Registry& ops);
void add_norm_ops(Registry& ops);
void add_optional_ops(Registry& ops);
void add_packed_weight_ops(Registry& ops);
void add_pooling_ops(Registry& ops);
void add_qlinear_ops(Registry& ops);
void add_quantize_ops(Registry& ops);
void add_quantized_product_ops(Registry& ops);
void add_random_ops(Registry& ops);
void add_recurrent_ops(Registry& ops);
void add_reduction_ops(Registry& ops);
void add_region_of_interest_ops(Registry& ops);
void add_reshape_ops(Registry& ops);
void add_resize_ops(Registry& ops);
void add_sampling_ops(Registry& ops);
void add_selection_ops(Registry& ops);
void add_sequence_ops(Registry& ops);
void add_signal_ops(Registry& ops);
void add_slicing_ops(Registry& ops);
void add_string_ops(Registry& ops);
void add_torch_ops(Registry& ops);

inline void add_all_families(Registry& ops) {
  add_activation_ops(ops);
  add_arithmetic_ops(ops);
  add_attention_ops(ops);
  add_cast_ops(ops);
  add_control_flow_ops(ops);
  add_conv_ops(ops);
  add_determinant_ops(ops);
  add_efficient_nms_ops(ops);
  add_einsum_ops(ops);
  add_gather_ops(ops);
  add_generator_ops(ops);
  add_group_query_attention_ops(ops);
  add_image_ops(ops);
  add_legacy_ops(ops);
  add_linear_attention_ops(ops);
  add_loss_ops(ops);
  add_matmul_ops(ops);
  add_microsoft_attention_ops(ops);
  add_microsoft_fused_ops(ops);
  add_microsoft_vision_ops(ops);
  add_ml_encoder_ops(ops);
  add_ml_feature_ops(ops);
  add_ml_linear_ops(ops);
  add_norm_ops(ops);
  add_optional_ops(ops);
  add_packed_weight_ops(ops);
  add_pooling_ops(ops);
  add_qlinear_ops(ops);
  add_quantize_ops(ops);
  add_quantized_product_ops(ops);
  add_random_ops(ops);
  add_recurrent_ops(ops);
  add_reduction_ops(ops);
  add_region_of_interest_ops(ops);
  add_reshape_ops(ops);
  add_resize_ops(ops);
  add_sampling_ops(ops);
  add_selection_ops(ops);
  add_sequence_ops(ops);
  add_signal_ops(ops);
  add_slicing_ops(ops);
  add_string_ops(ops);
  add_torch_ops(ops);
}

}  // namespace smelt::onnx
