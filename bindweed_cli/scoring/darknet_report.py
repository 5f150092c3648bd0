"""Scores in the words of Darknet's `detector map`."""

from bindweed_cli.scoring.scores import Scores


def map_report(scores: Scores, threshold: float) -> str:
    lines = [f" detections_count = {len(scores.overall.scores)}, unique_truth_count = {scores.overall.labels}  "]
    for index, one in enumerate(scores.classes):
        own = one.curve.at(threshold)
        lines.append(
            f"class_id = {index}, name = {one.name}, ap = {100 * (one.ap or 0):2.2f}%   \t (TP = {own.hits}, FP = "
            f"{own.false_positives}) "
        )
    tally = scores.overall.at(threshold)
    overlap = scores.matches.overlaps[scores.matches.hits & (scores.detections.scores > threshold)].sum()
    method = f"{scores.points} Recall-points" if scores.points else "Area-Under-Curve for each unique Recall"
    lines += [
        "",
        f" for conf_thresh = {threshold:1.2f}, precision = {tally.precision:1.2f}, recall = {tally.recall:1.2f}, "
        f"F1-score = {tally.f1:1.2f} ",
        f" for conf_thresh = {threshold:0.2f}, TP = {tally.hits}, FP = {tally.false_positives}, FN = {tally.misses}, "
        f"average IoU = {100 * overlap / max(1, tally.hits + tally.false_positives):2.2f} % ",
        "",
        f" IoU threshold = {100 * scores.iou:2.0f} %, used {method} ",
        f" mean average precision (mAP@{scores.iou:0.2f}) = {scores.map:f}, or {100 * scores.map:2.2f} % ",
    ]
    return "\n".join(lines) + "\n"
