#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "onnx/context.hpp"

// What the operators of ai.onnx.ml share.
namespace smelt::onnx {

/// An attribute's integers, floats, strings or tensor. Nothing if it is absent or an empty list.
std::optional<Tensor> list_attribute(const Context& c, std::string_view name);
/// The one of these attributes that the node has, as a vector.
Tensor one_list_of(const Context& c, std::initializer_list<std::string_view> names);

/// The first input as [samples, features]. A vector is one sample.
ValueId samples_input(Context& c, DType dtype);
/// The node's `post_transform` of F32 scores [samples, classes].
ValueId post_transformed(Context& c, ValueId scores);
/// The label of the best of each sample's scores.
ValueId best_labels(Context& c, ValueId scores, const Tensor& labels);

}  // namespace smelt::onnx
