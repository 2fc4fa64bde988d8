import java.util.Arrays;
import java.util.Scanner;
import org.apache.hadoop.yarn.util.ProcfsBasedProcessTree;

/** For each line of input, measures the pids given as a NodeManager does, and prints the ms taken. */
public class YarnPass {
    public static void main(String[] pids) {
        var trees = Arrays.stream(pids).map(ProcfsBasedProcessTree::new).toList();
        for (var input = new Scanner(System.in); input.hasNextLine(); input.nextLine()) {
            long began = System.nanoTime();
            for (var tree : trees) {
                tree.updateProcessTree();
                tree.getCumulativeCpuTime();
                if (tree.getRssMemorySize() <= 0 || tree.getVirtualMemorySize() <= 0) {
                    throw new IllegalStateException("a container was not measured");
                }
            }
            System.out.println((System.nanoTime() - began) / 1e6);
        }
    }
}
