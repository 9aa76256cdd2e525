// Makes an Operator of a pooling operator's definition: the shared checks, shape and executors.
#pragma once

#include "core/operator.h"
#include "ops/pooling/problem.h"

namespace roideploy {

class PoolingBase : public Operator {
 public:
  RoideployShape output_shape() const override;
  void check(Inputs inputs) const override;
  const char* variant_name(int variant) const override;
  void forward(Inputs inputs, const Tensor& output, const Context& context,
               int variant) const override;
  void backward(Inputs inputs, const Tensor& output_gradient, Inputs gradients,
                const Context& context) const override;

 protected:
  PoolingBase(const RoideployInput* inputs, size_t count, int columns);
  Problem bind(Inputs inputs) const;

  Problem unbound_{};  // all that the attributes decide

 private:
  int find(int role, int count) const;  // the first input in that role, or -1
  int level_count(Inputs inputs) const;
  void check_levels(Inputs inputs) const;
  void check_boxes(Inputs inputs) const;
  void check_offsets(Inputs inputs) const;

  RoideployDescription signature_{};
  int columns_, features_, rois_;
};

template <class Op>
class PoolingOperator : public PoolingBase {
 public:
  PoolingOperator() : PoolingBase(Op::kInputs, std::size(Op::kInputs), Op::kColumns) {}

  void attributes(Attributes& attributes) override {
    op_.attributes(attributes);
    unbound_.op.set(op_);
    unbound_.method = op_.method();
    unbound_.output = op_.output;
  }

  void check(Inputs inputs) const override {
    op_.check(inputs);
    PoolingBase::check(inputs);
  }

 private:
  Op op_;
};

}  // namespace roideploy
