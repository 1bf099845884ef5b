func.func @main(%x: tensor<1x7x19x1xi8>) -> tensor<1x4x19x1xi8> {
  // a 1x3 kernel, strides of 2 and 1, and uneven padding
  %w = "tosa.const"() {value = dense<"0x0102FF"> : tensor<1x1x3x1xi8>} : () -> tensor<1x1x3x1xi8>
  %b = "tosa.const"() {value = dense<7> : tensor<1xi32>} : () -> tensor<1xi32>
  %sums = tosa.conv2d %x, %w, %b {
    pad = array<i64: 0, 1, 2, 0>, stride = array<i64: 2, 1>, dilation = array<i64: 1, 1>, acc_type = i32,
    quantization_info = #tosa.conv_quant<input_zp = -3, weight_zp = 0>
  } : (tensor<1x7x19x1xi8>, tensor<1x1x3x1xi8>, tensor<1xi32>) -> tensor<1x4x19x1xi32>
  %y = tosa.rescale %sums {
    input_zp = 0 : i32, output_zp = 1 : i32, multiplier = array<i32: 1073741824>, shift = array<i8: 30>,
    scale32 = true, double_round = true, per_channel = false
  } : (tensor<1x4x19x1xi32>) -> tensor<1x4x19x1xi8>
  return %y : tensor<1x4x19x1xi8>
}
