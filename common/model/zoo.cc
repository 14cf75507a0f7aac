#include "common/model/zoo.h"

#include "common/model/sequential.h"

namespace fedflock {
namespace {

class Layers {
 public:
  Layers& Linear(int64_t outputs) {
    list_.Add()->mutable_linear()->set_out_features(outputs);
    return *this;
  }
  Layers& Convolution(int64_t channels, int64_t kernel) {
    pb::Layer::Conv2d& layer = *list_.Add()->mutable_conv2d();
    layer.set_out_channels(channels);
    layer.add_kernel_size(kernel);
    return *this;
  }
  // 3x3, padded, and without a bias.
  Layers& VggConvolution(int64_t channels, int64_t stride) {
    pb::Layer::Conv2d& layer = *Convolution(channels, 3).list_.rbegin()->mutable_conv2d();
    layer.add_stride(stride);
    layer.add_padding(1);
    layer.set_bias(false);
    return *this;
  }
  Layers& Relu() {
    list_.Add()->mutable_relu();
    return *this;
  }
  Layers& MaxPool() {
    list_.Add()->mutable_max_pool2d()->add_kernel_size(2);
    return *this;
  }
  Layers& GlobalAveragePool() {
    list_.Add()->mutable_adaptive_avg_pool2d()->add_output_size(1);
    return *this;
  }
  Layers& Dropout(double rate) {
    list_.Add()->mutable_dropout()->set_p(rate);
    return *this;
  }
  Layers& Flatten() {
    list_.Add()->mutable_flatten();
    return *this;
  }

  const LayerList& list() const { return list_; }

 private:
  LayerList list_;
};

}  // namespace

void CompleteZooModel(int64_t outputs, pb::ZooModel& model) {
  const auto complete = [&](auto* options) {
    if (!options->has_classes()) options->set_classes(outputs);
  };
  if (model.has_logistic()) complete(model.mutable_logistic());
  if (model.has_mlp()) complete(model.mutable_mlp());
  if (model.has_lenet()) complete(model.mutable_lenet());
  if (model.has_emnist_cnn()) complete(model.mutable_emnist_cnn());
  if (model.has_vgg()) complete(model.mutable_vgg());
  if (model.has_mlp() && model.mlp().hidden().empty()) {
    model.mutable_mlp()->mutable_hidden()->Resize(2, 200);
  }
}

absl::StatusOr<pb::ModelGraph> BuildZooModel(const pb::ZooModel& model, const Shape& input_shape) {
  Layers layers;
  WeightScheme scheme = WeightScheme::kPyTorch;
  switch (model.kind_case()) {
    case pb::ZooModel::kLogistic:
      layers.Flatten().Linear(model.logistic().classes());
      break;
    case pb::ZooModel::kMlp:
      layers.Flatten();
      for (const int64_t width : model.mlp().hidden()) layers.Linear(width).Relu();
      layers.Linear(model.mlp().classes());
      break;
    case pb::ZooModel::kLenet:
      layers.Convolution(6, 5).Relu().MaxPool().Convolution(16, 5).Relu().MaxPool().Flatten();
      layers.Linear(120).Relu().Linear(84).Relu().Linear(model.lenet().classes());
      break;
    case pb::ZooModel::kEmnistCnn:
      layers.Convolution(32, 3).Relu().Convolution(64, 3).Relu().MaxPool().Dropout(0.25).Flatten();
      layers.Linear(128).Relu().Dropout(0.5).Linear(model.emnist_cnn().classes());
      scheme = WeightScheme::kGlorotUniform;
      break;
    case pb::ZooModel::kVgg: {
      const int64_t channels = 16 * model.vgg().width();
      layers.VggConvolution(channels, 1);
      for (int stage = 0; stage < 3; ++stage) {
        for (int64_t i = 0; i < 2 * model.vgg().blocks(); ++i) {
          layers.VggConvolution(channels << stage, stage > 0 && i == 0 ? 2 : 1).Relu();
        }
      }
      layers.GlobalAveragePool().Flatten().Linear(model.vgg().classes());
      scheme = WeightScheme::kHeNormal;
      break;
    }
    default:
      break;
  }
  return BuildSequential(layers.list(), input_shape, scheme);
}

}  // namespace fedflock
